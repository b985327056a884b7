"""Redraws Jiang, Zhang and Joshi, "Optimized Tradeoffs for Private Prediction with Majority Ensembling" (TMLR 2024).

From the project's root: python -m examples.papers.majority --out figures
It prints its tables as Markdown. docs/papers/majority.md discusses them.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

from examples.papers import idx, majority_curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the figures (default: figures)")
    parser.add_argument("--data", type=Path, default=idx.FASHION_MNIST, help="folder of IDX files, such as MNIST's")
    parser.add_argument("--quick", action="store_true", help="fewer budgets, and one set of trained teachers")
    parser.add_argument("--no-images", action="store_true", help="skip the experiment that needs PyTorch and images")
    options = parser.parse_args()
    if not options.no_images and not find_spec("opacus"):
        parser.error("the image experiment needs privagg's opacus extra: install it, or pass --no-images")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        images = (
            None
            if options.no_images
            else (idx.load_images(options.data, "train"), idx.load_images(options.data, "t10k"))
        )
    except (OSError, ValueError) as error:
        parser.error(str(error))

    majority_curves.approximate(options.out)
    majority_curves.pure(options.out, options.quick)
    majority_curves.against_composition(options.out, options.quick)
    majority_curves.priors()
    if images:
        from examples.papers import majority_images  # imports PyTorch

        majority_images.run(*images, options.out, runs=1 if options.quick else 10)
    print(f"Figures are in {options.out}")


if __name__ == "__main__":
    main()
