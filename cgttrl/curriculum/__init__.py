"""Test-time curricula (TTC-RL, arXiv 2510.04786): train on the verifiable tasks that tell most about the targets."""
