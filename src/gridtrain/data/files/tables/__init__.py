"""The paths by which other folders import names from `gridtrain.data.tables`."""
