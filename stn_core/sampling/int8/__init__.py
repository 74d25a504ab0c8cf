"""Static int8 engines on OpenVINO.

Every scale is fixed before any image is seen, so a vote cannot depend on the rest of its batch.
Weights have 7 bits: without VNNI, x86 sums pairs of products in 16 bits, which 8 could overflow.
"""

from stn_core.runtime import block_telemetry_imports

block_telemetry_imports()
