# Your own data: a CSV, TSV, Parquet or .npz file, or a folder of IDX files.
name: file
path: ???
target: null  # the column to predict
task: auto  # or classification, regression
scale_target: false  # true trains on standardised amounts, and predicts in their own units
val_path: null
test_path: null
categorical: []
drop: []
keep: []  # inputs that only look like ids or row numbers
group: null  # a column whose values never cross a split
time: null  # a column that orders the splits
separator: null  # comma, semicolon, tab, pipe or space; null finds it
decimal: null  # point or comma; null finds it
encoding: null
header: true
quotes: null  # false if quotes are plain text; null asks when in doubt
day_first: null
tokens: false
train_fraction: 0.8
label_noise: 0.0
seed: 0
test_fraction: 0.0
folds: null
