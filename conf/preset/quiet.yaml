# @package _global_
# Nothing on the console; the other backends stay as they are.
logger:
  console:
    exclude: ["*"]
