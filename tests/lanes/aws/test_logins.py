"""Logins that botocore completes by a call of its own: SSO, and a role."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from sandbox.aws.profiles import PROFILES
from tests.lanes.aws.test_identity import add_profile

KEY, START_URL = PROFILES["sandbox-session"], "https://lab.invalid/start"
ROLE = f"""<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{KEY.id}</AccessKeyId>
<SecretAccessKey>{KEY.secret}</SecretAccessKey><SessionToken>{KEY.token}</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@pytest.fixture
def issuer():
    """Gives the sandbox's temporary key, as SSO's portal does to a GET and STS to a POST."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            key = {"accessKeyId": KEY.id, "secretAccessKey": KEY.secret, "sessionToken": KEY.token}
            is_known = self.headers["x-amz-sso_bearer_token"] == "cached-token"
            self.answer(json.dumps({"roleCredentials": key | {"expiration": 4 * 10**12}}), 200 if is_known else 401)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(ROLE, 200)

        def answer(self, text, status):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_sso_login_in_the_cache_opens_the_account(aws, issuer, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", issuer)
    # botocore works out this folder when it is imported.
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(tmp_path))
    cached = {"accessToken": "cached-token", "expiresAt": "2099-01-01T00:00:00Z"}
    (tmp_path / f"{hashlib.sha1(START_URL.encode()).hexdigest()}.json").write_text(json.dumps(cached))
    add_profile(aws, "lab", sso_start_url=START_URL, sso_region="us-east-1", sso_role_name="a", sso_account_id="1")
    assert aws.lane(awsProfile="lab").verify_account() == aws.lane().verify_account()


def test_a_profile_assumes_its_role(aws, issuer, monkeypatch):
    add_profile(aws, "role", role_arn="arn:aws:iam::123456789012:role/gpu", source_profile="sandbox-other")
    machine = aws.claim()
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", issuer)
    assert [found.id for found in aws.lane(awsProfile="role").find(None)] == [machine.id]
