"""Both papers' claims, each as differences between cells, and the verdicts that records give."""

from fslib.claims import attention, meta
from fslib.claims.claim import Claim, Effect, Records, committed_records

CLAIMS = {claim.id: claim for claim in (*attention.CLAIMS, *meta.CLAIMS)}

__all__ = ["CLAIMS", "Claim", "Effect", "Records", "committed_records"]
