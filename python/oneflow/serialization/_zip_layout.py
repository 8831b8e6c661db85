"""The fixed-size structures of a zip file that the reader and the writer share."""

from struct import Struct

# Signature, version needed, flags, method, time, date, CRC, packed size, size, name length,
# extra length.
LOCAL_HEADER = Struct("<4s5H3I2H")
LOCAL_SIGNATURE = b"PK\x03\x04"

# Signature, version made by, the local header's fields, comment length, disk, internal and
# external attributes, offset of the local header.
DIRECTORY_ENTRY = Struct("<4s6H3I5H2I")
DIRECTORY_SIGNATURE = b"PK\x01\x02"

# Signature, two disk numbers, entries here and in all, directory size and offset, comment length.
END = Struct("<4s4H2IH")
END_SIGNATURE = b"PK\x05\x06"

# Signature, remaining length, two versions, then END's numbers at greater width.
END64 = Struct("<4sQ2H2I4Q")
END64_SIGNATURE = b"PK\x06\x06"

# Signature, disk, offset of END64, number of disks.
LOCATOR64 = Struct("<4sIQI")
LOCATOR64_SIGNATURE = b"PK\x06\x07"

# Tag, length.
EXTRA_HEADER = Struct("<2H")
ZIP64_TAG = 1

# In a 32-bit field, this says that the value is in the zip64 extra field.
SEE_ZIP64 = 0xFFFFFFFF

STORED = 0
DEFLATED = 8

# Data moves in pieces that are still in the cache when they are checksummed.
CHUNK = 1 << 20
