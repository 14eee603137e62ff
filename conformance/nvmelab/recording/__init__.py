"""The pages of `nvmelab record`, whose samples the emulator takes and writes."""
