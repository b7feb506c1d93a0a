"""The dashboard, in a browser."""

import os
import re
import shutil
import subprocess

import sales
from processes import ROOT

MARKUP = "<img src=x onerror=\"document.title = 'ran'\"><script>document.title = 'ran'</script>"


def browse(url, profile, *flags):
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    quiet += " --disable-component-update --disable-sync"
    command = [shutil.which("chromium") or "chromium", "--headless", *quiet.split(), f"--user-data-dir={profile}"]
    command += [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--virtual-time-budget=3000",
        "--window-size=1400,800",
    ]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    return subprocess.run([*command, *flags, url], capture_output=True, text=True, check=True, timeout=200).stdout


def test_it_draws_jobs_stages_and_tasks_and_shows_sql_as_text(machine):
    sales.create(machine.folder, 100_000)
    machine.scheduler(env={"SWATHE_TOKEN": "a-token"})
    worker = machine.worker(within=[ROOT / "tests" / "cuda-sim" / "run"], env={"CUDA_VISIBLE_DEVICES": "0"})
    sql = f"SELECT region, max(md5(CAST(id AS VARCHAR))) FROM ({sales.JOIN}) j GROUP BY 1 /* {MARKUP} */ ORDER BY 1"
    machine.client(sql, *sales.FLAGS, "--device", "gpu").result()

    assert "Stage" not in browse(machine.dashboard, machine.folder / "stranger", "--dump-dom")
    page = browse(machine.dashboard.replace("//", "//anyone:a-token@"), machine.folder / "member", "--dump-dom")
    assert "<title>Swathe</title>" in page and "<img" not in page and page.count("<script") == 1
    assert "&lt;script&gt;document.title" in page
    assert worker.address in page and "finished" in page
    assert len(re.findall(r"Stage \d · (\d+)/\1<", page)) == 5 and page.count('class="edge"') == 4
    assert re.search(r"Stage \d, on the CPU: [^<]*md5", page)
    assert page.count('class="task"') >= 5 and "on the GPU" in page
    assert "scan sales" in page and "scan customers" in page
