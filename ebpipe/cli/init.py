"""`ebpipe init`"""

from argparse import Namespace

from ebpipe.cli.console import say
from ebpipe.core.errors import require

CONFIG = """\
schedule = "0 6 * * *"            # cron, for `ebpipe serve`; or interval = seconds

[datasets.policies]
path = "data/policies-*.csv"      # a file or a glob, relative to this file

[analyses.claims]
dataset = "policies"              # or query = "select ... from raw.policies ..."
count = "claims"                  # `ebpipe fit --help` lists the roles, and the methods besides auto
exposure = "years"
id = ["policy"]                   # matches rows from one run to the next
options = { level = 0.9 }
"""
CLAIMS = [(0, 1.0), (0, 2.5), (1, 3.0), (0, 0.5), (7, 4.0), (0, 3.5), (2, 2.0), (0, 5.0), (4, 1.5), (1, 4.5)]


def init(arguments: Namespace) -> None:
    config = arguments.config / "ebpipe.toml" if arguments.config.suffix != ".toml" else arguments.config
    require(not config.exists(), f"'{config}' is already there, and was left as it is.")
    data = config.parent / "data"
    data.mkdir(parents=True, exist_ok=True)
    config.write_text(CONFIG)
    say(f"Wrote {config}.")
    if not any(data.glob("policies-*.csv")):  # made-up rows must never join real ones
        rows = "".join(f"P{number:02},{claims},{years}\n" for number, (claims, years) in enumerate(CLAIMS, 1))
        (data / "policies-example.csv").write_text(f"policy,claims,years\n{rows}")
        say(f"Wrote {data / 'policies-example.csv'}: made-up rows, to delete when you add your own.")
    say(f"Next: ebpipe run {config}")
