"""What stands in front of both RunPod APIs: Cloudflare, and the reading of a key."""

from aiohttp import web

from sandbox.calls import Call, Refusal, Reply, read_body
from sandbox.credentials import POD_KEY_PREFIX
from sandbox.runpod.cloud import Caller, RunPodCloud
from sandbox.situations import situations


async def identify_call(
    cloud: RunPodCloud, request: web.Request, operation: str, key: str | None
) -> tuple[Call, Caller | None]:
    call = Call.of(request, "runpod", operation, await read_body(request))
    caller = cloud.identify(key, request.headers.get("X-Team-Id"))
    # By the key's form, since a pod that has just been deleted may still have a call on its way.
    if key and key.startswith(POD_KEY_PREFIX):
        call.caller = "pod"
    return call, caller


def check_user_agent(request: web.Request) -> None:
    agent = request.headers.get("User-Agent", "")
    if not agent or agent.lower().startswith("python-urllib"):
        block = situations("runpod")["cloudflare_user_agent_block"]
        raise Refusal(Reply(block.status, block.body))
