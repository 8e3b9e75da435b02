#!/usr/bin/env bash
# Runs the Slurm command of docs/scaling.md on a real one-node Slurm, on a private network.
# One job is requeued and one cancelled, and the results must match a local run's.
#
# Usage, as root: [PYTHON=path] scripts/slurm_check.sh
# Needs Debian's packages, but none of their services or settings:
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
set -euo pipefail
scripts=$(dirname "$(realpath "$0")")
if [ "${1:-}" != --inside ]; then
  exec "$scripts/loopback-only" bash "$0" --inside
fi

PATH="$PATH:/usr/sbin"
state=$(mktemp -d /tmp/gridtrain-slurm.XXXXXX)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf GRIDTRAIN_CACHE=$state/cache JAX_PLATFORMS=cpu
daemons=()

finish() {
  status=$?
  set +e
  [ $status = 0 ] || tail -n 15 "$state"/*.log >&2
  if [ ${#daemons[@]} = 3 ]; then
    timeout 10 scancel --partition=check
    for _ in $(seq 30); do [ -n "$(timeout 5 squeue -h)" ] && sleep 1 || break; done
  fi
  kill "${daemons[@]}" 2>/dev/null
  wait
  rm -rf "$state"
}
trap finish EXIT

mkdir "$state"/{controller,spool,work}
node=$(hostname -s)
cat >"$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
# A requeued job waits until its old credential has expired, by default for two minutes.
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=check Nodes=$node Default=YES State=UP
CONF

# Slurm resolves addresses with AI_ADDRCONFIG, which finds none if 127.0.0.1 is the only one.
ip address add 127.0.0.2/8 dev lo

mungekey --create --keyfile="$state/munge.key"
munged --foreground --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munged.pid" --seed-file="$state/munge.seed" >"$state/munged.log" 2>&1 &
daemons+=($!)
for _ in $(seq 100); do [ -S "$state/munge.socket" ] && break || sleep 0.1; done
slurmctld -D >"$state/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D >"$state/slurmd.log" 2>&1 &
daemons+=($!)
for _ in $(seq 30); do [ "$(sinfo -h -o %T)" = idle ] && break || sleep 1; done
[ "$(sinfo -h -o %T)" = idle ] || { echo "Slurm did not start." >&2; exit 1; }
sinfo --version

cd "$state/work"
PYTHONPATH=$scripts/../tests "${PYTHON:-python}" - <<'PY'
import os, signal, subprocess, time

import remote_sweeps as sweeps
from remote_sweeps import OWN, Watch, documented, started, until


def queue():
    return subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"], text=True).split()


watch = Watch(".", "notes")
(command,) = documented("launcher=submitit_slurm", PARTITION="check")
command += [*OWN, "workers=2"]
watch.hold.touch()
with started(command, "driver.log") as driver:
    until(lambda: len(watch.held()) == 2, driver)
    first, second = queue()
    subprocess.check_call(["scontrol", "requeue", first])
    subprocess.check_call(["scancel", second])
    until(lambda: len(watch.held()) == 4, driver)
    assert first in queue() and second not in queue(), queue()
    starts = sorted(rounds[0][0] for rounds in watch.workers().values())
    assert starts[:2] == [0, 0] and starts[2] > 200, starts
    print("requeued and resubmitted; the jobs began at steps", starts, flush=True)
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.wait(200) == 130, driver.output()
print(driver.output(), flush=True)
deadline = time.monotonic() + 60
while queue():
    assert time.monotonic() < deadline, "Ctrl-C left jobs in the queue"
    time.sleep(0.5)

watch.hold.unlink()
subprocess.check_call(command)
sweeps.assert_matches_local("runs/slurm")
print("pass: the results match a local run's")
PY
