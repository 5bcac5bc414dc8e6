#pragma once

#include <QLayout>
#include <QWidget>

#include <algorithm>

namespace seamline {

/// Sets its items in a row, and wraps them onto further rows where there is no room.
class FlowLayout : public QLayout {
public:
    using QLayout::QLayout;
    ~FlowLayout() override { qDeleteAll(m_items); }

    void addItem(QLayoutItem* item) override { m_items << item; }
    int count() const override { return static_cast<int>(m_items.size()); }
    QLayoutItem* itemAt(int index) const override { return m_items.value(index); }
    QLayoutItem* takeAt(int index) override {
        return index >= 0 && index < count() ? m_items.takeAt(index) : nullptr;
    }

    bool hasHeightForWidth() const override { return true; }
    int heightForWidth(int width) const override { return place({0, 0, width, 0}, false); }
    QSize sizeHint() const override { return minimumSize(); }
    QSize minimumSize() const override {
        QSize size;
        for (const QLayoutItem* item : m_items)
            size = size.expandedTo(item->sizeHint());
        return size;
    }
    void setGeometry(const QRect& rect) override {
        QLayout::setGeometry(rect);
        place(rect, true);
    }

private:
    /// Returns the height that they take.
    int place(const QRect& rect, bool moves) const {
        constexpr int rowGap = 4;
        const int height = minimumSize().height();
        QPoint corner = rect.topLeft();
        for (QLayoutItem* item : m_items) {
            const int width = item->sizeHint().width();
            if (corner.x() > rect.left() && corner.x() + width > rect.left() + rect.width())
                corner = {rect.left(), corner.y() + height + rowGap};
            if (moves)
                item->setGeometry({corner, QSize(width, height)});
            corner.rx() += width + spacing();
        }
        return corner.y() + height - rect.top();
    }

    QList<QLayoutItem*> m_items;
};

} // namespace seamline
