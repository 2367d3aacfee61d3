import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support import sshd
from tests.support.cluster import BANNER

SUBMIT = "sbatch --parsable --gres=gpu:h100:2 --time=10 --comment=token -o /dev/null --wrap 'sleep 600'"
GPU_INDEXES = "nvidia-smi --query-gpu=index --format=csv,noheader,nounits"


def lines(result):
    assert result.returncode == 0, result.stderr
    banner, *rest = result.stdout.splitlines()
    assert banner == BANNER
    return rest


def test_sshd_serves_a_throwaway_home_and_leaves_nothing_behind():
    sshd.require(sshd.missing)
    with sshd.Sshd(gpus=2) as server:
        seen = server.run(f"pwd; echo ~ $RIG_BASHRC; {GPU_INDEXES}").stdout.splitlines()
        assert seen == [str(server.home), f"{server.home} read", "0", "1"]
        with server.login_down():
            assert "refused" in server.run("true").stderr
        with server.no_shell():
            assert server.run("true").returncode == 1
        detached = psutil.Process(int(server.run("setsid sleep 600 &>/dev/null & echo $!").stdout))
    assert not detached.is_running()
    assert not server.root.exists()


def test_a_job_sees_only_its_gpus_and_can_be_entered_without_root(cluster):
    cluster.occupy(2)
    [job] = lines(cluster.run(SUBMIT))
    step = f"srun --jobid {job} --overlap"
    sshd.wait_until(lambda: cluster.queue()[1]["state"] == "RUNNING", cluster.queue)
    assert cluster.queue()[1] == {
        "id": job,
        "name": "wrap",
        "state": "RUNNING",
        "time_limit": "10:00",
        "comment": "token",
    }
    assert lines(cluster.run(f"{step} {GPU_INDEXES}")) == ["2", "3"]

    inner = (
        f"{step} --unbuffered {sshd.which('sshd')} -i -f /dev/null -h {cluster.root}/host_key_ed25519 -o UsePAM=no"
        f" -o AuthorizedKeysFile={cluster.root}/authorized_keys -o StrictModes=no -o PermitUserRC=no"
        f" -o SetEnv=HOME={cluster.home}"
    )
    ssh, *options = cluster.ssh_command()
    proxy = f"-oProxyCommand={shlex.join([ssh, *options, inner])}"
    inside = subprocess.run([ssh, proxy, *options, "id -u"], input="", capture_output=True, text=True)
    assert inside.returncode == 0, inside.stderr
    assert int(inside.stdout) != 0


def test_faults_answer_in_place_of_slurm(cluster):
    foreign = cluster.occupy(4)
    for skip, answer in enumerate(["error", "empty", "lost", "malformed", "hold"]):
        cluster.fault("sbatch", answer, skip=skip)
    assert "Unable to contact slurm controller" in cluster.run(SUBMIT).stderr
    assert lines(cluster.run(SUBMIT)) == []
    assert [job["id"] for job in cluster.queue()] == [foreign]
    assert "Socket timed out" in cluster.run(SUBMIT).stderr
    assert not lines(cluster.run(SUBMIT))[0].isdigit()
    for job in cluster.queue()[1:]:
        assert job["state"] == "PENDING"
        cluster.cancel(job["id"])

    with ThreadPoolExecutor() as pool:
        held = pool.submit(cluster.run, SUBMIT)
        sshd.wait_until(lambda: len(cluster.queue()) == 2, cluster.queue)
        assert cluster.calls() == ["sbatch"] * 5
        assert not held.done()
        cluster.release()
        [job] = lines(held.result())

    cluster.fault("scancel", "start_first")
    assert lines(cluster.run(f"scancel {job}")) == []
    assert cluster.slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%N") == "node1\n"
    sshd.wait_until(lambda: not cluster.queue(), cluster.queue)
