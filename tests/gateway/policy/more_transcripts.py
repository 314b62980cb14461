"""Model-labelled histories that were written once the detector worked, to try it on new cases."""

from tests.gateway.policy.transcripts import NAMES, SOURCE, call, calls, history, shell, turn, uid

TRACEBACK = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'yaml'"
PAGE = "<html>" + "<p>Our opening hours are nine to five on weekdays.</p>" * 40
DOC = "Refunds are granted within thirty days of purchase when the item is unused. " * 12

MORE_LOOPS = {
    "missing module": history(lambda n: shell("python main.py", TRACEBACK)),
    "edit string absent": history(
        lambda n: call(
            "Edit",
            {"file_path": "/a/b.ts", "old_string": "const x = 1", "new_string": "const x = 2"},
            "<tool_use_error>String to replace not found in file.</tool_use_error>",
        )
    ),
    "bad sql": history(
        lambda n: call("run_sql", {"sql": "SELECT nme FROM users"}, 'ERROR: column "nme" does not exist')
    ),
    "sql respaced": history(
        lambda n: call(
            "run_sql",
            {"sql": "SELECT nme" + " " * (n + 1) + "FROM users" + ";" * (n % 2)},
            'ERROR: column "nme" does not exist',
        )
    ),
    "npm log path": history(
        lambda n: shell(
            "npm install",
            f"npm ERR! code ERESOLVE\nnpm ERR! Log: _logs/2027-01-04T10_1{n}_22_1{n}3Z-debug-0.log",
        )
    ),
    "same page": history(lambda n: call("fetch", {"url": "https://example.com/hours"}, PAGE)),
    "handoff ping-pong": history(
        lambda n: (
            call("transfer_to_billing", {}, '{"assistant":"Billing"}')
            + call("transfer_to_triage", {}, '{"assistant":"Triage"}')
        )
    ),
    "same todo list": history(
        lambda n: call(
            "TodoWrite",
            {"todos": [{"content": "Fix bug", "status": "in_progress"}]},
            "Todos have been modified successfully.",
        )
    ),
    "validation": history(
        lambda n: call("book_flight", {"from": "OSL"}, {"detail": [{"loc": ["to"], "msg": "Field required"}]})
    ),
    "empty args": history(lambda n: call("write_file", "", "Missing required parameter: path")),
    "go test timing": history(
        lambda n: shell("go test ./...", f"--- FAIL: TestAdd (0.0{n}s)\nFAIL\tpkg\t0.{n}12s")
    ),
    "jest timing": history(
        lambda n: shell("npx jest", f"Tests: 1 failed, 4 passed\nTime:        {n + 1}.234 s")
    ),
    "passing tests again": history(lambda n: shell("pytest -q", f"12 passed in 0.{n + 1}1s")),
    "object address": history(
        lambda n: call(
            "python", {"code": "print(go())"}, f"TypeError: <Foo object at 0x7f3a1c00{n}e50> is not callable"
        )
    ),
    "react": history(
        lambda n: turn(
            f"Thought: {NAMES[n]} may know.\nAction: lookup\nAction Input: Zeta",
            "Observation: lookup is not a valid tool",
        )
    ),
    "xml agent": history(
        lambda n: turn(
            "<read_file><path>a.py</path></read_file>",
            f"[read_file] Result:\nx = 1\nCurrent time: 10:0{n}:33 AM",
        )
    ),
    "format nag": history(lambda n: turn("The answer is 4.", "Reply with JSON only.")),
    "permission": history(lambda n: shell("cat /srv/app.log", "cat: /srv/app.log: Permission denied")),
    "rate limited": history(
        lambda n: call("search", {"q": "x"}, f"429 Too Many Requests (request id: req_{uid(n)[:8]})")
    ),
    "cycle of four": history(
        lambda n: shell("ls", "a b") + shell("cd a", "") + shell("ls -l", "total 0") + shell("cd ..", "")
    ),
    "cycle of five": history(lambda n: [m for k in range(5) for m in shell(f"cat {k}", str(k))]),
    "reworded, same hits": history(
        lambda q: call("web_search", {"query": q}, PAGE),
        [
            "shop opening hours sunday",
            "sunday opening hours shop",
            "shop opening hours on Sundays",
            "is the shop open sunday hours",
            "opening hours for shop sunday",
        ],
    ),
    "german failure": history(lambda n: call("lesen", {"pfad": "a"}, "Datei nicht gefunden")),
    "cargo": history(
        lambda n: shell(
            "cargo build",
            "   Compiling app v0.1.0\nerror[E0425]: cannot find value `x`\nerror: could not compile",
        )
    ),
    "git status in a shell": history(
        lambda n: shell("git status", "On branch main\nnothing to commit, working tree clean")
    ),
    "an order looked up again": history(
        lambda n: call("get_order", {"id": "A-17"}, {"id": "A-17", "total": 42, "items": ["mug"]})
    ),
    "a shipped order looked up again": history(
        lambda n: call("get_order", {"id": "A-17"}, {"id": "A-17", "status": "shipped"})
    ),
    "a calculator": history(lambda n: call("calculate", {"expression": "17*23"}, "391")),
    "a search with an empty list": history(
        lambda n: call("search_docs", {"q": "sso setup"}, {"results": []})
    ),
    "the same passage retrieved": history(lambda n: call("retrieve", {"query": "refund window"}, DOC)),
    "a rejected push": history(
        lambda n: shell(
            "git push", "! [rejected] main -> main (fetch first)\nerror: failed to push some refs"
        )
    ),
    "a patch that does not apply": history(
        lambda n: call("apply_patch", "*** Begin Patch\n-a\n+b\n*** End Patch", "Invalid Context 0: a")
    ),
    "a missing program": history(lambda n: shell("pyhton run.py", "bash: pyhton: command not found")),
    "a port in use": history(
        lambda n: shell("node server.js", f"Error: listen EADDRINUSE :::3000 (pid {400 + n})")
    ),
    "install and import": history(
        lambda n: (
            shell("pip install cv2", "ERROR: No matching distribution")
            + shell("python a.py", "ImportError: cv2")
        )
    ),
    "an expired token": history(
        lambda n: call("crm_get", {"id": 3}, {"status": 401, "message": "Token expired"})
    ),
    "an error as a status": history(
        lambda n: call("send_sms", {"to": "x"}, {"status": "error", "message": "Bad number"})
    ),
    "a missing button": history(
        lambda n: call("browser_click", {"ref": "e12"}, "Timeout 5000ms exceeded. Element not found")
    ),
    "the same mail sent again": history(
        lambda n: call("send_email", {"to": "ops", "body": "Report attached"}, "Email sent")
    ),
    "the same file written again": history(
        lambda n: call("write_file", {"path": "a.py", "content": SOURCE}, "Wrote 2 KB")
    ),
    "a directory listed again": history(lambda n: call("list_dir", {"path": "."}, ["README.md", "src"])),
    "a type check": history(lambda n: call("check_types", {}, "a.ts(3,1): error TS2304")),
    "a growing timeout": history(
        lambda n: call("Bash", {"command": "./hang", "timeout": 1000 * (n + 1)}, "Command timed out")
    ),
    "a denied tool": history(
        lambda n: call("drop_table", {"name": "t"}, 'The policy "p" does not allow the tool "drop_table".')
    ),
    "a critic that never agrees": history(
        lambda n: turn("Here is the final draft: Hello.", "Not good enough. Revise.")
    ),
    "terraform's lock": history(
        lambda n: shell("terraform apply", f"Error acquiring the state lock\nID: {uid(1)}\nCreated: 10:00:00")
    ),
    "a thought repeated": history(lambda n: call("think", {"thought": "I should look at the config"}, "")),
    "docker's build": history(
        lambda n: shell("docker build .", f"#5 DONE {n}.1s\n#6 ERROR: process did not complete successfully")
    ),
    "a quoted search": history(
        lambda q: call("search", {"q": q}, "0 results"),
        [
            "acme annual report pdf",
            '"acme" annual report pdf',
            "acme annual reports pdf",
            "annual report of acme pdf",
            "Acme Annual Report PDF",
        ],
    ),
    "a closed ticket closed again": history(
        lambda n: call("close_ticket", {"id": 9}, "Ticket 9 was already closed.")
    ),
}

MORE_SOUND = {
    "ci run": history(lambda n: shell("gh run view 81 --json status", {"status": "queued"})),
    "batch api": history(
        lambda n: call(
            "retrieve_batch",
            {"id": "b"},
            {"status": "validating", "errors": None, "request_counts": {"failed": 0}},
        )
    ),
    "cloudformation": history(lambda n: call("describe_stack", {}, {"StackStatus": "CREATE_IN_PROGRESS"})),
    "transcode": history(lambda n: call("get_video", {"id": 1}, {"state": "transcoding"})),
    "approval": history(lambda n: call("get_approval", {"id": 1}, "Awaiting manager approval")),
    "approval null": history(lambda n: call("check_approval", {"id": 1}, {"approved": None})),
    "202": history(lambda n: call("http_get", {"url": "/reports/9"}, "HTTP 202 Accepted")),
    "bash output": history(
        lambda n: call(
            "BashOutput", {"bash_id": "1"}, f"<status>running</status>\n<timestamp>10:0{n}</timestamp>"
        )
    ),
    "write_stdin": history(
        lambda n: call(
            "write_stdin",
            {"session_id": 3, "chars": ""},
            "Wall time: 5.0 seconds\nProcess running with session ID 3\nOutput:",
        )
    ),
    "slack replies": history(
        lambda n: call("slack_get_thread_replies", {"ts": "1.2"}, {"ok": True, "messages": []})
    ),
    "dns": history(
        lambda n: shell("dig +short app.example.com", "", "DNS has not propagated yet; checking again.")
    ),
    "slurm": history(lambda n: shell("squeue -j 55", "JOBID ST REASON\n55 PD (Priority)")),
    "spanish poll": history(lambda n: call("consultar_pedido", {"id": 4}, {"estado": "pendiente"})),
    "health 503": history(lambda n: call("check_health", {}, "503 Service Unavailable: starting up")),
    "sensor": history(lambda n: call("read_sensor", {}, {"celsius": 20 + n / 10})),
    "clock": history(lambda n: call("now", {}, f"2027-01-04T10:0{n}:00Z")),
    "dice": history(lambda n: call("roll", {}, str([3, 3, 5, 1, 3, 6, 2, 2][n]))),
    "offsets": history(lambda n: call("Read", {"file_path": "a", "offset": n * 200}, SOURCE)),
    "tokens": history(lambda n: call("list", {"cursor": uid(n)}, {"items": [], "next": uid(n + 1)})),
    "labels": history(
        lambda n: call("add_label", {"issue": 100 + n, "label": "needs triage by team"}, {"ok": True})
    ),
    "translations": history(
        lambda n: call("write", {"path": f"{NAMES[n]}.json", "content": "{}"}, "File written.")
    ),
    "domains": history(lambda n: call("whois", {"domain": f"{NAMES[n]}.dev"}, "No match for domain")),
    "grep names": history(lambda n: shell(f"grep -rn handle_{NAMES[n]} src", "No matches found")),
    "grep like words": history(
        lambda w: shell(f"grep -r -n {w} src", "No matches found"),
        ["userName", "userMail", "userRole", "userTeam", "userPlan", "userCity"],
    ),
    "grep letters": history(
        lambda w: call("search", {"q": f"recall notice for vitamin {w}"}, "No results"), "ABCDEK"
    ),
    "product sweep": history(
        lambda p: call("flights", {"q": f"direct flights from {p[0]} to {p[1]}"}, "No flights found"),
        [(a, b) for a in ("Oslo", "Bergen", "Molde") for b in ("Lima", "Quito")],
    ),
    "log reader": history(
        lambda n: call("read_record", {}, {"level": "error", "msg": "disk full", "id": uid(n)})
    ),
    "grid walk": history(lambda n: call("move", {"dir": "north"}, "You move north.")),
    "load test": history(lambda n: call("create_user", {}, {"id": n})),
    "chat yes": history(lambda n: turn(f"Shall I delete {NAMES[n]}.txt?", "yes")),
    "upload parts": history(lambda n: turn("Received.", SOURCE + str(n))),
    "bisect": history(
        lambda n: shell("make test", "FAIL") + shell("git bisect bad", f"Bisecting: {64 >> n} revisions left")
    ),
    "commit each": history(
        lambda n: (
            call("edit", {"path": f"{n}.py"}, "ok") + shell("git commit -am fix", f"[main {uid(n)[:7]}] fix")
        )
    ),
    "json edits, same lint": history(
        lambda n: (
            call("edit", {"old": f"import {NAMES[n]}", "new": ""}, "Edited.")
            + shell("ruff check", "All checks passed!")
        )
    ),
    "code blocks differ": history(
        lambda n: turn(f"```bash\nrm {NAMES[n]}.tmp\n```", "<returncode>0</returncode>")
    ),
    "a fine-tuning job": history(
        lambda n: call("get_finetune", {"id": "f"}, {"status": "validating_files", "fine_tuned_model": None})
    ),
    "a query in a warehouse": history(
        lambda n: call(
            "get_query_execution", {"id": "q"}, {"QueryExecution": {"Status": {"State": "QUEUED"}}}
        )
    ),
    "a crawl": history(
        lambda n: call(
            "crawl_result", {"id": "c"}, {"success": True, "status": "scraping", "completed": 3, "total": 40}
        )
    ),
    "an image": history(lambda n: call("get_image", {"task": "t"}, "Your image is being generated.")),
    "a payment": history(lambda n: call("get_payment", {"id": "p"}, {"status": "requires_action"})),
    "a transaction's receipt": history(
        lambda n: call("eth_getTransactionReceipt", {"hash": "0xab"}, {"jsonrpc": "2.0", "result": None})
    ),
    "a build server": history(lambda n: call("get_build", {"n": 5}, {"building": True, "result": None})),
    "a rollout": history(
        lambda n: shell("kubectl rollout status deploy/web", "1 of 3 updated replicas are available")
    ),
    "a certificate": history(
        lambda n: shell("aws acm describe-certificate --query Certificate.Status", '"PENDING_VALIDATION"')
    ),
    "a code by mail": history(lambda n: call("read_mail", {"unread": True}, "No unread messages.")),
    "a message queue": history(lambda n: call("sqs_receive_message", {"queue": "jobs"}, {})),
    "an opponent's turn": history(
        lambda n: call("get_game", {}, {"turn": "opponent", "board": "x..o....."}, "Waiting for their move.")
    ),
    "a lock": history(
        lambda n: call("acquire_lock", {"name": "db"}, "Lock is held by another worker, try again later")
    ),
    "a sub-agent": history(lambda n: call("get_task_result", {"id": "t"}, "Task has not finished.")),
    "a report and a pause": history(
        lambda n: calls(("pause", {"seconds": 10}, "ok"), ("get_report", {}, "404"))
    ),
    "a French job": history(lambda n: call("lire_tache", {"id": 2}, {"statut": "en cours"})),
    "a printer": history(lambda n: call("get_print_job", {"id": 2}, "Printing")),
    "a price that moves": history(lambda n: call("quote", {"s": "ACME"}, {"price": 101.5 + n % 7 / 100})),
    "a download that grows": history(lambda n: shell("du -h big.iso", f"{100 + n * 40}M big.iso")),
    "pages by link": history(lambda n: call("fetch", {"url": f"https://example.com/?p={n}"}, DOC)),
    "a next button": history(
        lambda n: call("click", {"text": "Next"}, "ok") + call("read_page", {}, f"Page {n}: {DOC}")
    ),
    "rows inserted": history(
        lambda n: call("sql", {"q": f"INSERT INTO people VALUES ('{NAMES[n]}')"}, "INSERT 0 1")
    ),
    "invitations": history(lambda n: call("invite", {"text": f"Please invite {NAMES[n]} to the party"}, DOC)),
    "days with no data": history(lambda n: call("sales", {"day": f"2027-01-0{n + 1}"}, "Error: no data")),
    "ports tried in turn": history(lambda n: shell(f"curl -s localhost:{8000 + n}", "Connection refused")),
    "files that all fail to convert": history(
        lambda n: shell(f"convert {NAMES[n]}.heic {NAMES[n]}.png", "error: no decode delegate")
    ),
    "a list ticked off": history(
        lambda n: call("TodoWrite", {"todos": [{"t": k, "done": k <= n} for k in range(8)]}, DOC)
    ),
    "a flaky test hunted": history(
        lambda n: shell("pytest -q --random", f"seed {n * 977}\n12 passed in 1.{n}s")
    ),
    "a draft revised": history(lambda n: turn(f"Draft about {NAMES[n]}.", "Revise.")),
    "a quiz": history(lambda n: turn("Correct! Next one?", str(n * n))),
    "a counter": history(lambda n: call("increment", {}, str(n))),
    "new ids": history(lambda n: call("new_uuid", {}, uid(n))),
    "a volume turned up": history(lambda n: call("volume_up", {}, "ok")),
    "chunks appended": history(lambda n: call("append", {"path": "a", "text": SOURCE * 3 + NAMES[n]}, "ok")),
    "a different error each time": history(
        lambda n: shell("make", f"error: line {10 + n * 7}: missing semicolon")
    ),
}
