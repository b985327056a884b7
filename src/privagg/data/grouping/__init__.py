"""Keys, privacy units and contribution bounding."""
