---
fixes:
  - |
    With nova 27's version of tenacity, a write to placement that lost a race failed
    with ``TypeError`` and was not repeated. That could fail a build on a disk pool.
