"""RunPod: one set of pods behind GraphQL and REST v2."""
