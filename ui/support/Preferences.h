#pragma once

#include <QSettings>

namespace seamline {

/// What the window remembers between uses, in `~/.config/seamline/seamline.conf`.
inline QSettings preferences() {
    return QSettings("seamline", "seamline");
}

} // namespace seamline
