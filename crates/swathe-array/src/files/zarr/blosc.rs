//! Lets zarrs read chunks that Blosc has compressed, as most arrays in format 2 are. Its own codec needs a C++ compiler.

use std::any::Any;
use std::sync::Arc;

use zarrs::metadata::Configuration;
use zarrs::metadata::v2::MetadataV2;
use zarrs::metadata::v3::MetadataV3;
use zarrs::plugin::{PluginCreateError, ZarrVersion};
use zarrs_codec::{
    ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecError, CodecMetadataOptions, CodecOptions,
    CodecPluginV2, CodecPluginV3, CodecTraits, CodecTraitsV2, CodecTraitsV3, PartialDecoderCapability,
    PartialEncoderCapability, RecommendedConcurrency,
};

/// A chunk's header has all that is needed to decode it, so there are no settings.
#[derive(Debug)]
struct Blosc;

zarrs::plugin::impl_extension_aliases!(Blosc, v3: "blosc", ["numcodecs.blosc"], v2: "blosc");
inventory::submit!(CodecPluginV2::new::<Blosc>());
inventory::submit!(CodecPluginV3::new::<Blosc>());

impl CodecTraitsV2 for Blosc {
    fn create(_: &MetadataV2) -> Result<Codec, PluginCreateError> {
        Ok(Codec::BytesToBytes(Arc::new(Self)))
    }
}

impl CodecTraitsV3 for Blosc {
    fn create(_: &MetadataV3) -> Result<Codec, PluginCreateError> {
        Ok(Codec::BytesToBytes(Arc::new(Self)))
    }
}

impl CodecTraits for Blosc {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        None
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability { partial_read: false, partial_decode: false }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability { partial_encode: false }
    }
}

impl BytesToBytesCodecTraits for Blosc {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn BytesToBytesCodecTraits> {
        self
    }

    fn recommended_concurrency(&self, _: &BytesRepresentation) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }

    fn encoded_representation(&self, _: &BytesRepresentation) -> BytesRepresentation {
        BytesRepresentation::UnboundedSize
    }

    fn encode<'a>(&self, _: ArrayBytesRaw<'a>, _: &CodecOptions) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err(CodecError::Other("Swathe does not write Blosc".into()))
    }

    #[allow(unsafe_code)]
    fn decode<'a>(
        &self,
        encoded: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        _: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let mut size = 0;
        // SAFETY: it reads no more than the length that it is given, and writes only `size`.
        let is_valid =
            unsafe { blosc_src::blosc_cbuffer_validate(encoded.as_ptr().cast(), encoded.len(), &raw mut size) } == 0;
        if !is_valid || decoded.size().is_some_and(|most| size as u64 > most) {
            return Err(CodecError::Other("its Blosc header is wrong".into()));
        }
        let mut bytes = vec![0_u8; size];
        // SAFETY: Blosc documents that a buffer which has been validated is safe to decompress. It writes at most `size` bytes.
        let written =
            unsafe { blosc_src::blosc_decompress_ctx(encoded.as_ptr().cast(), bytes.as_mut_ptr().cast(), size, 1) };
        match usize::try_from(written) {
            Ok(written) if written == size => Ok(bytes.into()),
            _ => Err(CodecError::Other("Blosc cannot decompress it, or it uses Snappy, which Swathe lacks".into())),
        }
    }
}
