"""For each line of input, prints "ok" and boto3's identity, or "error" and the reason."""

import sys

import boto3

print("ready", flush=True)
sts = None
for _ in sys.stdin:
    try:
        # boto3 fetches its first credentials when it makes a client.
        sts = sts or boto3.client("sts")
        print("ok", sts.get_caller_identity()["Arn"], flush=True)
    except Exception as error:
        print("error", " ".join(str(error).split()), flush=True)
