import argparse
import importlib

SUITES = ["core", "snapshots", "gateway", "e2b", "volumes", "templates"]

parser = argparse.ArgumentParser(prog="make bench ARGS=...")
parser.add_argument("only", nargs="*", help=f"suites ({', '.join(SUITES)}) or parts of one, such as core.commands")
parser.add_argument("--runs", type=int, default=100)
arguments = parser.parse_args()
for name in arguments.only or SUITES:
    suite, _, part = name.partition(".")
    module = importlib.import_module(f"bench.{suite}")
    for measure in [getattr(module, part)] if part else module.PARTS:
        print(f"\n{suite}.{measure.__name__}", flush=True)
        measure(arguments.runs)
