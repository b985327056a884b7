"""The published methods, which need a ball that contains the median. Guide: docs/median-methods.md."""

lazy from privagg.median.papers.dpgd import prepare_dpgd
lazy from privagg.median.papers.job import Job
lazy from privagg.median.papers.localized import prepare_localized
lazy from privagg.median.papers.nearly_linear import prepare_nearly_linear
lazy from privagg.median.papers.run import Run

METHODS = ("nearly-linear", "nearly-linear-fixed-order", "localized", "dpgd")


def prepare_method(job: Job) -> Run:
    """Check the job's limits, and return a function of (rows, center, noise) that no row value can make fail."""
    return {"dpgd": prepare_dpgd, "localized": prepare_localized}.get(job.method, prepare_nearly_linear)(job)
