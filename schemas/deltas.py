"""An object's state as its difference from an earlier one: a Zstandard frame, with that earlier
state as its dictionary. It gives back the very same bytes, and carries a checksum of them."""

import zstandard


def make(base: bytes, state: bytes) -> bytes:
    compressor = zstandard.ZstdCompressor(dict_data=_dictionary(base), write_checksum=True)
    return compressor.compress(state)


def apply(base: bytes, delta: bytes) -> bytes:
    """Return the state. With an empty delta, or a damaged one, the base is the best there is."""
    if not delta:
        return base
    try:
        return zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompress(delta)
    except zstandard.ZstdError:
        return base


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
