"""moto's server on loopback. A process has one, and each sandbox has accounts of its own in it."""

import logging
import threading
from contextlib import closing
from functools import cache
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

from moto import settings
from moto.ec2.models import ec2_backends
from moto.ec2.utils import filter_dict_attribute_mapping
from moto.moto_server.threaded_moto_server import ThreadedMotoServer

from sandbox.calls import Refusal, Reply
from sandbox.machines.sshd import LOOPBACK

VERSION = "2016-11-15"

# The sandbox has images of its own, and moto's 1,350 would cost 50 ms for each region of each account.
settings.ec2_load_default_amis = lambda: False
filter_dict_attribute_mapping.update(
    {
        "client-token": "client_token",
        "instance-lifecycle": "instance_lifecycle",
        "spot-instance-request-id": "spot_instance_request_id",
    }
)
INSTANCE_FILTERS = (*filter_dict_attribute_mapping, "tag-key", "tag-value")

_starting = threading.Lock()


@cache
def _port() -> int:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    return server.get_host_and_port()[1]


def forward(account: str, region: str, form: dict[str, str]) -> Reply:
    """One call of EC2. It blocks for its few milliseconds, so nothing else touches moto's records meanwhile."""
    with _starting:
        port = _port()
    headers = {
        "Authorization": f"AWS4-HMAC-SHA256 Credential=front/20161115/{region}/ec2/aws4_request, Signature=none",
        "Content-Type": "application/x-www-form-urlencoded",
        "x-moto-account-id": account,
    }
    with closing(HTTPConnection(LOOPBACK, port)) as connection:
        connection.request("POST", "/", urlencode({"Version": VERSION} | form), headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.read().decode(), {"Content-Type": "text/xml;charset=UTF-8"})
    if reply.status != 200:
        raise Refusal(reply)
    return reply


def records(account: str, region: str) -> Any:
    """What moto holds for the region, which the front changes as instances boot, stop and end."""
    return ec2_backends[account][region]


def forget(account: str) -> None:
    ec2_backends.pop(account, None)
