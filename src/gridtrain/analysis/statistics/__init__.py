"""Every statistical test and interval. The functions take arrays, and know nothing of runs.

| Module | Answers |
|---|---|
| `distributions` | Critical values, and the luck of a winner. Only this one imports SciPy |
| `noise` | How much noise to assume where a few seeds say little about it |
| `bootstrap`, `intervals` | Where one config's true score lies |
| `ties` | Which of a run's configs could be the best |
| `samples`, `selection`, `gaps` | Under `compare`: each arm's true best, and their gaps |
| `optimum` | Under `compare`: each arm's best rate, and how that moves with a size |

A score is one member's result, signed so that lower is better. A seed stands for whatever tells
the members of one config apart: the seed, the fold, and the axes in `replicates`.
"""
