import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from joserfc import jwk, jwt
from joserfc.util import urlsafe_b64encode

from gateway.identity.jwts import BadToken, read_jwt
from tenants.jwks import UnusableJwks, read_jwks

pytestmark = pytest.mark.filterwarnings("ignore::joserfc.errors.SecurityWarning")

KEY = jwk.generate_key("EC", "P-256", auto_kid=True)
TOKEN = jwt.encode({"alg": "ES256"}, {"sub": "user-5"}, KEY).encode()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def keys_of(*members):
    return read_jwks(json.dumps({"keys": members}).encode())


def assemble(*parts):
    return b".".join(
        urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode()) for part in parts
    )


@pytest.mark.parametrize(
    ("kind", "size", "algorithm"),
    [
        ("EC", "P-384", "ES384"),
        ("EC", "P-521", "ES512"),
        ("OKP", "Ed25519", "EdDSA"),
        ("OKP", "Ed25519", "Ed25519"),
        ("OKP", "Ed448", "Ed448"),
        ("RSA", 2048, "PS256"),
    ],
)
def test_each_kind_of_key_verifies_its_own_algorithm(kind, size, algorithm):
    key = jwk.generate_key(kind, size, {"alg": algorithm})
    token = read_jwt(jwt.encode({"alg": algorithm}, {}, key, [algorithm]).encode())
    assert token.is_signed_by(keys_of(KEY.as_dict(private=False), key.as_dict(private=False)))
    assert not token.is_signed_by(keys_of(KEY.as_dict(private=False)))


def test_padding_and_empty_members_do_not_spoil_a_key():
    public = KEY.as_dict(private=False)
    loose = public | {"x": public["x"] + "=", "alg": None, "use": None, "x5t": None, "key_ops": []}
    assert read_jwt(TOKEN).is_signed_by(keys_of(loose))


def test_keys_that_are_weak_secret_or_for_encryption_are_passed_over():
    public = KEY.as_dict(private=False)
    unfit = [
        jwk.generate_key("RSA", 1024).as_dict(private=False),
        jwk.generate_key("oct", 256).as_dict(),
        KEY.as_dict(private=True),
        public | {"use": "enc"},
        public | {"alg": "HS256"},
    ]
    assert len(keys_of(*unfit, public)) == 1
    with pytest.raises(UnusableJwks):
        keys_of(*unfit)


@pytest.mark.parametrize(
    "text",
    [
        assemble({"alg": "ES256"}, b'{"sub":"a","sub":"b"}', b""),
        assemble({"alg": "ES256", "crit": ["b64"]}, {}, b""),
        assemble({"alg": "ES256"}, [], b""),
        assemble({"alg": "ES256"}, b"[" * 5000, b""),
        assemble({"alg": "ES256"}, {"pad": "x" * 20_000}, b""),
    ],
    ids=["repeated claim", "extension", "list", "deep", "long"],
)
def test_what_could_be_read_two_ways_or_is_too_large_is_refused(text):
    with pytest.raises(BadToken):
        read_jwt(text)


@given(st.integers(0, len(TOKEN) - 1), st.binary(max_size=2))
def test_no_changed_token_verifies(position, replacement):
    changed = TOKEN[:position] + replacement + TOKEN[position + 1 :]
    with suppress(BadToken):
        assert read_jwt(changed).is_signed_by(keys_of(KEY.as_dict(private=False))) == (changed == TOKEN)


@given(
    st.dictionaries(st.sampled_from(["alg", "kid"]), values | st.just("ES256")),
    st.dictionaries(st.sampled_from(["exp", "nbf", "iat", "aud", "a"]), values),
    st.binary(max_size=70),
)
def test_any_header_and_claims_are_judged_without_an_error(header, claims, signature):
    with suppress(BadToken):
        token = read_jwt(assemble(header, claims, signature))
        assert not token.is_signed_by(keys_of(KEY.as_dict(private=False)))
        assert not token.is_for("the gateway")
        token.claim("/a/b")
        token.check_dates(0)


@given(st.dictionaries(st.sampled_from(["kty", "crv", "x", "y", "n", "e", "kid", "key_ops", "x5c"]), values))
def test_any_jwk_is_used_or_passed_over_without_an_error(changes):
    for base in (KEY.as_dict(private=False), {"kty": "RSA", "n": "AQAB", "e": "AQAB"}):
        with suppress(UnusableJwks):
            assert isinstance(read_jwt(TOKEN).is_signed_by(keys_of(base | changes)), bool)
