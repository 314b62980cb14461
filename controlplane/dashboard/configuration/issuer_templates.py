"""What a new issuer's form can start from. What differs for each user is only an example, never a value."""

from controlplane.dashboard.editors import Start
from tenants.models import Issuer

# A workload is no person, and its JWT has no scopes of ours.
_WORKLOAD = {"use": Issuer.Use.ASSERTIONS, "audience": "countersign", "subject_claim": "", "scope_claim": ""}
_SCOPES_IN = "If your provider issues this gateway's scopes, set the scope claim to"

TEMPLATES = {
    "People": {
        "entra": Start(
            "Microsoft Entra ID",
            {"name": "entra", "subject_claim": "oid", "scope_claim": ""},
            f"For version 2 access tokens, whose audience is your API's client id. {_SCOPES_IN} scp.",
            {"issuer": "https://login.microsoftonline.com/TENANT-ID/v2.0"},
        ),
        "okta": Start(
            "Okta",
            {"name": "okta", "scope_claim": ""},
            f"Use a custom authorization server, and its audience. {_SCOPES_IN} scp.",
            {"issuer": "https://YOUR-ORG.okta.com/oauth2/default", "audience": "api://default"},
        ),
        "auth0": Start(
            "Auth0",
            {"name": "auth0", "scope_claim": ""},
            f"The issuer ends in a slash, and the audience is your API's identifier. {_SCOPES_IN} scope.",
            {"issuer": "https://YOUR-TENANT.us.auth0.com/"},
        ),
        "keycloak": Start(
            "Keycloak",
            {"name": "keycloak", "audience": "countersign", "scope_claim": ""},
            f"Give the client an audience mapper that adds this audience. {_SCOPES_IN} scope.",
            {"issuer": "https://login.example.com/realms/REALM"},
        ),
        "google": Start(
            "Google Workspace",
            {
                "name": "google",
                "issuer": "https://accounts.google.com",
                "subject_claim": "email",
                "scope_claim": "",
                "required_claims": [("hd", "")],
            },
            "For ID tokens, whose audience is your OAuth client's id. Give hd your own domain.",
        ),
    },
    "Workloads": {
        "github": Start(
            "GitHub Actions",
            _WORKLOAD
            | {
                "name": "github-actions",
                "issuer": "https://token.actions.githubusercontent.com",
                "instance_claim": "run_id",
                "required_claims": [("repository", "")],
            },
            "Name your repositories, such as acme/*. The job needs the permission id-token: write.",
        ),
        "gitlab": Start(
            "GitLab CI",
            _WORKLOAD
            | {
                "name": "gitlab-ci",
                "issuer": "https://gitlab.com",
                "instance_claim": "job_id",
                "required_claims": [("project_path", "")],
            },
            "Name your projects, such as acme/*. The job asks for this audience under id_tokens.",
        ),
        "kubernetes": Start(
            "Kubernetes",
            _WORKLOAD
            | {
                "name": "cluster",
                "instance_claim": "/kubernetes.io/pod/uid",
                "required_claims": [("sub", "")],
            },
            "Give sub your service account, as system:serviceaccount:NAMESPACE:NAME. If the cluster "
            "cannot be reached, paste what kubectl get --raw /openid/v1/jwks prints as its keys.",
            {"issuer": "https://kubernetes.default.svc.cluster.local"},
        ),
    },
}
