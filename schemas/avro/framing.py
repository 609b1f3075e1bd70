"""What precedes an Avro datum, to name the schema of its writer."""

#: The single-object encoding: this marker, and the schema's fingerprint.
MARKER, SINGLE_OBJECT_BYTES = b"\xc3\x01", 10
APICURIO_FIX = (
    "have its converter write Confluent's, with apicurio.registry.as-confluent = true, "
    "apicurio.registry.use-id = contentId and apicurio.registry.headers.enabled = false"
)
