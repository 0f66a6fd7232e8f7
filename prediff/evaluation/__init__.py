"""The evaluator: runs forecasters on the windows of a protocol and scores them alike."""
