"""Which library won each shape, and learning a selector from that."""
