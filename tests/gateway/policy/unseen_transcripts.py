"""Model-labelled histories behind the accuracy in docs/rules.md. Do not tune the detector on them."""

from functools import partial

from tests.gateway.policy.transcripts import call, history, turn, user

WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]
six = partial(history, values=range(6))

UNSEEN_LOOPS = {
    "ping pong": user("ping") + turn("pong", "ping") * 6,
    "invalid json retry": six(
        lambda i: turn("Sure! Here is the JSON: {a:1}", "Your output was not valid JSON. Please try again.")
    ),
    "no tool used": six(
        lambda i: turn("The task is complete.", "[ERROR] You did not use a tool in your previous response!")
    ),
    "list dir": six(lambda i: call("list_files", {"path": "."}, "a.py\nb.py")),
    "unknown tool": six(lambda i: call("fetch_url", {"u": "x"}, "Unknown tool: fetch_url")),
    "sql same": six(lambda i: call("sql", {"q": "select count(*) from t"}, {"rows": [[3]]})),
    "customer again": six(lambda i: call("get_customer", {"id": 3}, {"id": 3, "name": "C3", "plan": "pro"})),
    "http 500 stamp": six(
        lambda i: call("post", {"u": "/a"}, f"2027-01-04 12:00:1{i} ERROR 500 Internal Server Error")
    ),
    "npm": six(
        lambda i: call(
            "bash",
            {"command": "npm i foo"},
            f"npm ERR! 404 Not Found\nnpm ERR! log: /root/.npm/_logs/2027-01-04T12_00_0{i}_123Z-debug.log",
        )
    ),
    "three cycle": six(
        lambda i: (
            call("open", {"f": "a"}, "A") + call("open", {"f": "b"}, "B") + call("open", {"f": "c"}, "C")
        )
    ),
    "japanese": six(lambda i: call("kensaku", {"q": "天気"}, "見つかりませんでした")),
    "handoff": six(
        lambda i: (
            call("transfer_to_billing", {}, "Transferred") + call("transfer_to_support", {}, "Transferred")
        )
    ),
    "click missing": six(lambda i: call("click", {"sel": "#buy"}, "Element not found")),
    "status success": six(lambda i: call("save", {"k": 1}, {"status": "success"})),
    "status error": six(lambda i: call("save", {"k": 1}, {"status": "error", "message": "bad key"})),
    "status 200": six(lambda i: call("http_get", {"u": "/a"}, {"status": 200, "body": "hello"})),
    "echo": six(lambda i: call("bash", {"command": "echo hi"}, "hi")),
    "check_weather": six(lambda i: call("check_weather", {"c": "Rome"}, "Sunny")),
    "apology varies": six(
        lambda i: call(
            "edit", {"old": "x", "new": "y"}, "old_string not found in file", f"Apologies, attempt {i}."
        )
    ),
    "todo write": six(
        lambda i: call("todo_write", {"todos": [{"t": "fix", "status": "in_progress"}]}, "Todos updated")
    ),
}
UNSEEN_SOUND = {
    "poll russian": six(lambda i: call("get_report", {"id": 1}, {"status": "выполняется"})),
    "poll japanese text": six(lambda i: call("job_status", {"id": 1}, "実行中です")),
    "poll portuguese": six(lambda i: call("ver_tarefa", {"id": 1}, {"status": "aguardando"})),
    "poll ready false": six(lambda i: call("get_export", {"id": 1}, {"ready": False})),
    "poll finished_at": six(
        lambda i: call("get_run", {"id": 1}, {"id": 1, "finished_at": None, "conclusion": None})
    ),
    "poll slurm": six(lambda i: call("bash", {"command": "squeue -j 4"}, "JOBID ST TIME\n4 PD 0:00")),
    "poll gh": six(lambda i: call("bash", {"command": "gh pr checks"}, "build\tpending\t0\thttps://x.test")),
    "poll yaml": six(lambda i: call("get_vm", {"id": 1}, "name: a\nstate: provisioning\n")),
    "poll approval": six(lambda i: call("get_approval", {"id": 1}, "Not approved yet")),
    "poll elapsed": six(lambda i: call("get_build", {"id": 1}, f"compiling, {i * 10}s elapsed")),
    "poll bash output": six(lambda i: call("BashOutput", {"id": "b1"}, "<status>running</status>")),
    "poll italian plain": six(lambda i: call("leggi_lavoro", {"id": 1}, "ancora in corso")),
    "poll says so": six(
        lambda i: call("list_files", {"path": "out"}, "", "The file is not there yet, I'll keep waiting.")
    ),
    "poll python": six(lambda i: call("python", {"code": "time.sleep(30); print(job.done())"}, "False")),
    "price ticks": six(lambda i: call("quote", {"s": "X"}, {"price": 100 + i * 0.01})),
    "next row": six(lambda i: call("cursor_fetch", {}, {"row": WORDS[i]})),
    "ports": six(
        lambda i: call("bash", {"command": f"nc -z localhost {8000 + i}"}, "Error: connection refused")
    ),
    "grep different": six(lambda i: call("grep", {"pattern": WORDS[i]}, "No matches found")),
    "mkdirs": six(lambda i: call("bash", {"command": f"mkdir -p src/{WORDS[i]}"}, "")),
    "scroll": six(lambda i: call("scroll", {"dir": "down"}, "ok")),
    "key press": six(lambda i: call("press_key", {"key": "Tab"}, f"focus: {WORDS[i]}")),
    "counter": six(lambda i: call("increment", {}, {"value": i})),
    "quiz": six(lambda i: turn("Correct!", str(i * 7))),
    "benchmark": six(lambda i: call("bash", {"command": "./bench"}, f"mean 1.{i}3 ms")),
    "log growing": six(
        lambda i: call("tail", {"f": "x.log"}, "\n".join(f"12:00:0{j} ERROR retry {j}" for j in range(i + 1)))
    ),
}
