"""A cluster as sites really are: accounting with limits, a hidden partition, GPUs with no type, modules and tcsh."""

import subprocess
from pathlib import Path

from tests.support import cluster
from tests.support.cluster import Cluster
from tests.support.sshd import REMEDY, which

MODULES = Path("/usr/share/modules")
SYSTEM_TABLES = Path("/usr/share/mysql/mysql_system_tables.sql")
SLURM_CONF = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost={host}
AccountingStoragePort={port}
AccountingStorageEnforce=limits,qos
PartitionName=lab Nodes=node1 MaxTime=7-00:00:00 Hidden=YES State=UP
PartitionName=capped Nodes=node1 MaxTime=7-00:00:00 QOS=halfday State=UP
"""
SLURMDBD_CONF = """\
AuthType=auth/none
DbdHost=localhost
DbdAddr={host}
DbdPort={port}
CommunicationParameters=NoInAddrAny
SlurmUser={user}
PidFile={root}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost={host}
StoragePort={database_port}
StorageUser=slurm
"""
# What a site's own wrapper or submit filter does. The proxy, which nothing answers, is the job's missing internet.
SBATCH = """\
#!/bin/bash
for word; do [[ $word == --export=* ]] || words+=("$word"); done
exec env -i SLURM_CONF="$SLURM_CONF" SLURM_EXPORT_ENV=NONE http_proxy=http://127.0.0.1:{dead_port} \\
  {sbatch} "${{words[@]}}"
"""
CHATTER = """\
echo 'Disk quota: 91% used. Submitted batch job 4242'
echo 'job|1|RUNNING|0|0|None|x|y' >&2
printf 'no line end'
"""


def missing():
    if not all(map(which, ("slurmdbd", "sacctmgr", "mariadbd", "tcsh"))) or not MODULES.is_dir():
        return f"Install slurmdbd, mariadb-server-core, environment-modules and tcsh, or {REMEDY}."
    return cluster.missing()


class RealSite(Cluster):
    """The default QOS allows 3 days, `short` 2 hours, and `long` 10 days whatever the partition says."""

    def __init__(self):
        super().__init__(variables={"RIG_SHELL": which("tcsh")})

    def settings(self):
        """All about the login is left to ~/.ssh/config."""
        return {"name": "uni", "host": "uni", "partition": "lab", "gpus": {"H100": "gpu"}, "scratch": str(self.scratch)}

    def _prepare(self):
        super()._prepare()
        self._database_port, self._accounting_port = self._reserve_port(), self._reserve_port()
        values = {"host": self.host, "port": self._accounting_port, "user": self.user, "root": self.root}
        base = (self.root / "slurm.conf").read_text().replace("Gres=gpu:h100:4", "Gres=gpu:4 Features=nvlink")
        self._write("slurm.conf", base + SLURM_CONF.format(**values))
        self._write("gres.conf", (self.root / "gres.conf").read_text().replace(" Type=h100", ""))
        self._write("slurmdbd.conf", SLURMDBD_CONF.format(database_port=self._database_port, **values), 0o600)
        self._write(self.bin / "sbatch", SBATCH.format(sbatch=which("sbatch"), dead_port=self._reserve_port()), 0o755)
        self._write(self.home / ".tcshrc", CHATTER.replace(">&2", ">/dev/stderr"))
        for folder in ("database", "modules/cuda"):
            (self.root / folder).mkdir(parents=True)
        self._write(
            "modules/cuda/12.4", "#%Module\nsetenv CUDA_HOME /opt/cuda-12.4\nprepend-path PATH /opt/cuda-12.4/bin\n"
        )

    def _environment(self):
        site = {"MODULESHOME": str(MODULES), "MODULEPATH": str(self.root / "modules"), "SLURM_EXPORT_ENV": "NONE"}
        return super()._environment() | site | {"SBATCH_EXPORT": "NONE"}

    def _start(self):
        env, data = self._environment(), self.root / "database"
        options = [
            f"--datadir={data}",
            f"--socket={data}/socket",
            f"--pid-file={data}/pid",
            f"--tmpdir={self.root}/tmp",
        ]
        options += [f"--bind-address={self.host}", f"--port={self._database_port}", "--skip-grant-tables"]
        options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync"]
        # Without its system tables it has no stored procedures, and every inherited limit reads as 0.
        tables = b"CREATE DATABASE mysql;\nUSE mysql;\n" + SYSTEM_TABLES.read_bytes()
        setup = [which("mariadbd"), "--no-defaults", "--bootstrap", *options]
        subprocess.run(setup, input=tables, cwd=self.root, capture_output=True, check=True, **self._identity())
        self._serve([which("mariadbd"), "--no-defaults", *options], self._database_port, env)
        self._serve([which("slurmdbd"), "-D"], self._accounting_port, env)
        for command in (
            "add cluster uni",
            "modify qos normal set MaxWall=3-00:00:00",
            "add qos short MaxWall=02:00:00 Flags=DenyOnLimit",
            "add qos halfday MaxWall=12:00:00",
            "add qos long MaxWall=10-00:00:00 Flags=PartitionTimeLimit,OverPartQOS",
            "add account lab",
            f"add user {self.user} account=lab qos=normal,short,long defaultqos=normal",
        ):
            self.slurm("sacctmgr", "--immediate", *command.split())
        super()._start()
