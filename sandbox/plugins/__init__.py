"""Stand-ins for the two Pulumi plugins that cannot be installed offline."""
