//! Why a call is turned away, for the caller and for the metrics.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    /// The lane or the memory for requests is full.
    QueueFull,
    /// The lane has no place for another call to wait in.
    TooManyCalls,
    Stopping,
    /// A front cannot reach its fleet.
    Unreachable,
    /// The journal cannot take the request.
    DiskFull,
    /// The message is past a limit.
    TooLarge,
    /// The message stopped arriving.
    Stalled,
    /// The connection failed during the upload.
    Interrupted,
}

impl Reason {
    pub(crate) const ALL: [Self; 8] = [
        Self::QueueFull,
        Self::TooManyCalls,
        Self::Stopping,
        Self::Unreachable,
        Self::DiskFull,
        Self::TooLarge,
        Self::Stalled,
        Self::Interrupted,
    ];

    /// Its value of a metric's `reason` label.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::QueueFull => "queue_full",
            Self::TooManyCalls => "too_many_calls",
            Self::Stopping => "stopping",
            Self::Unreachable => "unreachable",
            Self::DiskFull => "disk_full",
            Self::TooLarge => "too_large",
            Self::Stalled => "stalled",
            Self::Interrupted => "interrupted",
        }
    }
}
