import json
import sys

text: str = json.load(sys.stdin)["text"]
json.dump({"words": len(text.split())}, sys.stdout)
