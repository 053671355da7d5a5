"""The Python host: loads a toolkit's scripts, then runs their tools for a worker."""

from toolfleet_host.host import main

main()
