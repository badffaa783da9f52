from support.sandboxes import engines as engines
from support.sandboxes import overlays as overlays
