"""Answering and adapting on a phone, from a bundle. `assistant.py` is the way in; `bridge.py` hands it to Kotlin."""
