"""The command as a process of its own, with brief fits and a checkpoint at every chance.

With DIE_AT set, the kernel kills it when a file whose name holds that text is 100 bytes long.
"""

import os
import resource
import signal
import sys

from fastregion.cli import main
from fastregion.refine.auto import fit, training
from fastregion.training import loop


def limit_files_from(event, arguments):
    if event == "open" and os.environ["DIE_AT"] in str(arguments[0]) and arguments[2] & os.O_CREAT:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


if __name__ == "__main__":
    fit.COPIES, training.STEPS, loop.SECONDS_PER_CHECKPOINT = 24, 20, 0
    if "DIE_AT" in os.environ:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.addaudithook(limit_files_from)
    main()
