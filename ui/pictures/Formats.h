#pragma once

#include "core/base/Files.h"

#include <QByteArray>
#include <QPainter>

#include <functional>
#include <stop_token>

namespace seamline {

enum class PictureFormat : uint8_t { Svg, Png, Pdf };

/// By the file's extension. Throws for any other.
PictureFormat formatOf(const Path& file);

struct Drawing {
    QSizeF size;
    /// Paints a part of this size, which starts so far down. Only a PDF has several.
    std::function<void(QPainter&, QSizeF size, double top)> paint;
    double headingHeight = 0; ///< What every part repeats at its top.
};

/// Throws if the drawing is too large for the format.
QByteArray encode(const Drawing& drawing, PictureFormat format, double scale, const std::stop_token& stop);

} // namespace seamline
