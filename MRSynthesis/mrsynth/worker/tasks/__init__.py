"""What the worker can be asked. A request names a module here and a function in it, as in "review.compare".

Each task hands its volumes to the function that the command line calls, so that both give one result. Every task also
takes `progress`.
"""
