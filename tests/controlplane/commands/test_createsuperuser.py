def test_it_can_be_the_first_command(install):
    install.environment["DJANGO_SUPERUSER_PASSWORD"] = "correct horse battery"
    install.run("createsuperuser", "--no-input", "--email", "operator@example.com")
    assert "/accounts/" in install.run("sign-in-link", "--email", "operator@example.com").stdout
