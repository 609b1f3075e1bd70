"""The writes of the bare loop, programs/bare.py. One module for each path, named as its sink is. It has:

writer(job)         connects, creates its fences, and returns write(batch). `job` is `Job.settings`.
gather(messages)    optional: makes a batch of Kafka messages. By default that is the last event of each key,
                    as {b"order:7": (b"<version>", b"<payload>")}.

`write` runs on another thread than `writer`. A module imports its backend's client, and nothing of Laneway.
"""
