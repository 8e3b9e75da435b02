"""Every statistical test and interval. The functions take arrays, and know nothing of runs.

| Module | Answers |
|---|---|
| `samples` | Each config's score and its noise. All the rest starts from these |
| `distributions` | Critical values, and the luck of a winner. Only this one imports SciPy |
| `intervals` | Where one config's true score lies |
| `ties` | Which configs could be the best, in a run or in one arm of it |
| `selection`, `gaps` | Under `compare`: each arm's true best, and their gaps |
| `optimum` | Under `compare`: each arm's best rate, and how that moves with a size |

Scores are signed so that lower is better. A unit is what counts as one piece of evidence: a seed,
or a fold if the run has several. `analysis/evidence.py` puts a run's members into units.
"""
