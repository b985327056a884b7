"""Labels for many public rows, from noisy vote counts that are averaged over similar rows.

Only `rounds.py` and `soft_rounds.py` read the votes. The other modules work on public features and noisy releases, so a
fault in them can cost accuracy but not privacy. Proof: docs/proofs/smoothing.md.
"""
