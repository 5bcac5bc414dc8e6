#pragma once

#include <QColor>
#include <QFont>
#include <QPainter>
#include <QString>

#include <string_view>

class QApplication;
class QLabel;

namespace seamline {

/// The colours of everything that we paint ourselves.
struct Theme {
    QColor surface, window, line, ink, mutedInk, edge, accent, good, bad;
    QColor forward, backward, saved;
    QColor weights, gradients, optimizer;

    /// Light or dark, as the desktop is.
    static const Theme& current();
    /// Gives the standard widgets the same look.
    static void install(QApplication& application);

    static QColor device(int index);
    /// `color` thinned with the surface, `strength` of the way from it.
    QColor tint(const QColor& color, float strength) const;
};

QFont uiFont(int pixels, bool bold = false);

inline QString qt(std::string_view text) {
    return QString::fromUtf8(text.data(), static_cast<qsizetype>(text.size()));
}

/// One line, centred vertically, and shortened if it does not fit.
void drawLabel(QPainter& painter, const QRectF& rect, const QString& text, const QColor& color,
               const QFont& font, Qt::Alignment alignment = Qt::AlignLeft);
void fillRounded(QPainter& painter, const QRectF& rect, const QColor& fill, double radius,
                 const QPen& outline = Qt::NoPen);

/// A label that shows names from a model as they are, never as markup. `role` picks a style of install().
QLabel* plainLabel(const QString& text = {}, const char* role = "");
/// A tooltip that shows `text` as it is.
QString plainTip(const QString& text);

} // namespace seamline
