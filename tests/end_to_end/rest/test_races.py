from concurrent.futures import ThreadPoolExecutor


def test_of_many_writes_with_one_etag_exactly_one_is_saved(cluster):
    tenant = cluster.new_tenant()

    def patch(number, headers):
        url = f"{cluster.servers[number % 2].origin}/api/v1/tenants/-/agents/bot/"
        return tenant.rest.patch(url, json={"team": f"patched-{number}"}, headers=headers)

    def apply(number, headers):
        url = f"{cluster.servers[number % 2].origin}/api/v1/tenants/-/config/apply/"
        file = f"{{tenant: {tenant.slug}, agents: [{{name: bot, team: applied-{number}}}]}}"
        return tenant.rest.post(url, json={"file": file}, headers=headers)

    for path, write in (("agents/bot/", patch), ("config/", apply)):
        headers = {"If-Match": tenant.rest.get(path).headers["ETag"]}
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(write, range(8), [headers] * 8))
        assert sorted(answer.status_code for answer in answers) == [200] + [412] * 7
        (saved,) = (answer for answer in answers if answer.is_success)
        assert tenant.rest.get(path).headers["ETag"] == saved.headers["ETag"]
