"""Grows by 40 MiB a second up to 300 MiB. On SIGUSR1 it writes checkpoint.json and exits with 0; if none comes, with 1.

xjob run --on 'memory > 100MiB => signal USR1' -- python examples/checkpoint.py
"""

import json
import signal
import sys
from pathlib import Path

BLOCK_MIB = 2
LIMIT_MIB = 300


def main() -> None:
    # Blocked, the signal waits until the state is whole.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    blocks: list[bytes] = []
    while len(blocks) * BLOCK_MIB < LIMIT_MIB:
        blocks.append(b"x" * (BLOCK_MIB << 20))
        full = len(blocks) * BLOCK_MIB >= LIMIT_MIB
        if signal.sigtimedwait([signal.SIGUSR1], 5 if full else 0.05):
            state = {"steps": len(blocks), "held_mib": len(blocks) * BLOCK_MIB}
            Path("checkpoint.json").write_text(json.dumps(state) + "\n")
            return
    sys.exit(f"reached {LIMIT_MIB} MiB, and was never asked for a checkpoint")


if __name__ == "__main__":
    main()
