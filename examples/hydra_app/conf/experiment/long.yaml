# @package _global_
defaults:
  - override /model: deep

steps: 1000
