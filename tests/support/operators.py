"""An operator's way into a running install."""


def operator_link(tenant):
    email = f"operator@{tenant.slug}.example.com"
    create = f"from tenants.models import User; User.objects.create_superuser('{email}')"
    tenant.operator.run("shell", "-c", create)
    return tenant.operator.run("sign_in_link", "--email", email, "--url", tenant.servers[0].origin)
