"""Trainers on two CPU ranks that both write: each rank resumes from the newest checkpoint."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import support
from s3 import free_port

import composable_logs as cl

#: Each rank is one process for all attempts, as importing the trainers takes longest.
SCRIPT = """
    import json, os
    from pathlib import Path
    import support, torch, test_lightning, test_transformers
    from conftest import Killed, Killer

    def lightning(log, attempt, end, die):
        model = test_lightning.Model(attempt=attempt, hook=lambda model: die(model.global_step))
        loader = test_lightning.batches(6)  # 3 steps an epoch on each rank
        logger = test_lightning.LightningLogger(log)
        made = test_lightning.trainer(logger, epochs=end // 3, devices=2, strategy="ddp")
        made.fit(model, loader, ckpt_path=log.checkpoint_path)

    def transformers(log, attempt, end, die):
        callback = test_transformers.Attempt(attempt, die)
        options = {"max_steps": end, "save_steps": 3, "save_total_limit": 2, "ddp_backend": "gloo"}
        test_transformers.trainer(log, callback, **options).train(log.checkpoint_path)

    def jit(log, attempt, end, die):
        at = {1: 3, 2: 6, 3: 12}.get(attempt)
        options = {"max_steps": 15, "save_strategy": "no", "ddp_backend": "gloo"}
        made = test_transformers.pre_empted(log, attempt, "on_step_begin", at, **options)
        made.train(log.checkpoint_path)

    torch.distributed.init_process_group("gloo")
    loaded = {}
    for train in (lightning, transformers, jit):
        for attempt, (end, last) in enumerate([(3, None), (6, None), (15, 13), (15, None)], 1):
            def die(step):
                if step == last:
                    torch.distributed.barrier()
                    Killer()(log)

            torch.distributed.barrier()
            log = support.manager("csv", resume=True, ranks="all", root_dir=train.__name__)
            loaded.setdefault(train.__name__, []).append(Path(log.checkpoint_path or "").stem)
            try:
                train(log, attempt, end, die)
                log.close()
            except Killed:
                pass

    # As stored runs have it, rank 1's last mark names an older file of rank 0's.
    for attempt in (1, 2):
        torch.distributed.barrier()
        with support.manager("csv", resume=True, ranks="all", root_dir="stored") as log:
            loaded["stored"] = log.checkpoint_path
            for epoch, path in enumerate(["old", "old" if torch.distributed.get_rank() else "new"]):
                log.mark_checkpoint(epoch + 1, 0, 0, lambda *_: path, step=epoch)
            torch.distributed.barrier()
    Path(f"loaded{os.environ['RANK']}.json").write_text(json.dumps(loaded))
    torch.distributed.destroy_process_group()
"""


@pytest.mark.early
def test_every_rank_resumes_from_the_newest_checkpoint():
    script = support.write("train.py", SCRIPT)
    port = free_port()
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    folders = (Path(__file__).parent, support.ROOT / "tests", os.environ.get("PYTHONPATH"))
    env["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in folders if folder)

    def rank(number):
        support.python(script, env={**env, "RANK": number, "LOCAL_RANK": number})

    with ThreadPoolExecutor() as pool:
        list(pool.map(rank, "01"))
    folders = ["", "checkpoint-3", "checkpoint-6", "checkpoint-12"]
    files = ["", "epoch=0-step=3", "epoch=1-step=6", "epoch=3-step=12"]
    for number in "01":
        loaded = json.loads(Path(f"loaded{number}.json").read_text())
        assert loaded.pop("stored") == "new"
        assert loaded == {"lightning": files, "transformers": folders, "jit": folders}
    for trainer in loaded:
        metrics = cl.load_run(support.only_run(trainer)).metrics
        by_rank = metrics[metrics.name.str.endswith("attempt")].groupby("rank").value
        assert [list(values) for _, values in by_rank] == [
            [1] * 3 + [2] * 3 + [3] * 6 + [4] * 3
        ] * 2
