"""The log for debugging torch-repro itself. TORCH_REPRO_LOG=1 shows it on stderr, for all of our processes."""

import logging
import os

IS_DEBUGGING = os.environ.get("TORCH_REPRO_LOG", "") not in ("", "0")

log = logging.getLogger("torch_repro")
log.setLevel(logging.DEBUG if IS_DEBUGGING else logging.WARNING)
# Inside the user's program, the root logger and its files are theirs.
log.propagate = False

if IS_DEBUGGING:
    log.handlers = [logging.StreamHandler()]
    log.handlers[0].setFormatter(
        logging.Formatter("torch-repro %(asctime)s pid %(process)d %(module)s: %(message)s")
    )
