"""The size of exact certificates, and the CPU time to make and to check them.

python -m benchmarks.certificates [folder of JSON problems] [--ratios 8] [--variables 50]
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fracopt as fo
from benchmarks.problems import TOL, Problem, problems_in


def measure(problem: Problem, name: str, f: Any, X: Any, path: Path) -> bool:
    optimize = fo.maximize if problem.sense == "max" else fo.minimize
    began = time.process_time()
    result = optimize(f, X, certify="exact", tol=TOL)
    made = time.process_time()
    if result.certificate is None:
        print(f"| {name} | {result.message} |")
        return False
    result.certificate.save(path)
    proof = fo.check_certificate(path, f, X)
    checked, steps = time.process_time(), len(json.loads(proof.data)["steps"])
    gap = float(abs(proof.bound - proof.value))
    print(
        f"| {name} | {steps} | {len(proof.data) / 1000:.0f} | {made - began:.2f} "
        f"| {checked - made:.2f} | {gap:.1e} |",
        flush=True,
    )
    return problem.is_proven_by(result) and gap <= TOL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--ratios", type=int, default=8)
    parser.add_argument("--variables", type=int, default=50)
    arguments = parser.parse_args()
    print("| problem | steps | kB | solve and check, s | check, s | gap |\n" + "| --- " * 6 + "|")
    proven = []
    with TemporaryDirectory() as folder:
        path = Path(folder, "proof.json")
        for each in problems_in(arguments.folder):
            if len(each.f) <= arguments.ratios and each.polytope.shape[0] <= arguments.variables:
                proven.append(measure(each, each.name, each.f, each.polytope, path))
            if each.distribution is not None:
                eta = each.distribution["eta"]
                D = fo.DiscreteDistribution(each.distribution.get("mass", [1] * len(eta)), eta)
                f = fo.Metric("macro_f1").objective(D.supports)
                proven.append(measure(each, f"{each.name}, as a distribution", f, D, path))
    print(
        f"{sum(proven)} of {len(proven)} are proven to {TOL:g}, and agree with the known optimum."
    )


if __name__ == "__main__":
    main()
