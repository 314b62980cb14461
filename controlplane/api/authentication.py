"""Bearer REST keys. A browser's cookie counts for nothing here, so there is no CSRF to defend against."""

from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from tenants.keys import AGENT_KEY_PREFIX
from tenants.models import RestKey


def find_key(authorization: bytes) -> RestKey:
    scheme, _, secret = authorization.partition(b" ")
    secret = secret.strip()
    if scheme.lower() != b"bearer" or not secret:
        raise AuthenticationFailed("Send a REST key as `Authorization: Bearer KEY`.")
    if secret.startswith(AGENT_KEY_PREFIX.encode()):
        raise AuthenticationFailed(
            "This is an agent key. `countersign key create --tenant T --role ROLE` makes a REST key."
        )
    key = RestKey.find(secret)
    if key is None:
        raise AuthenticationFailed("This REST key is unknown or revoked.")
    return key


class RestKeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, RestKey]:
        return None, find_key(get_authorization_header(request))

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
